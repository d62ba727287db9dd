// Takes the vector registers up to LAST.
kernel void hungry(void) { __asm__ volatile("" ::: LAST); }
