// Linked with buffered.cl, whose first format has the same id as this one.
kernel void say_otherwise(int value) { printf("otherwise %d\n", value); }
