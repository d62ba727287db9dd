// An ordinary user of HIP: prints i + 0.5 for each i. Usage: hip_client CODE_OBJECT
//
// The runtime's package has no headers, so the calls are declared here.
#include <stdio.h>
#include <unistd.h>

int hipModuleLoad(void **module, const char *path);
int hipModuleGetFunction(void **function, void *module, const char *name);
int hipMalloc(float **memory, size_t bytes);
int hipMemcpyHtoD(void *to, const void *from, size_t bytes);
int hipMemcpyDtoH(void *to, const void *from, size_t bytes);
int hipMemsetD32(void *to, int value, size_t count);
int hipModuleLaunchKernel(void *function, unsigned groups_x, unsigned groups_y, unsigned groups_z, unsigned x,
                          unsigned y, unsigned z, unsigned group_bytes, void *stream, void **arguments, void **extra);

#define CHECK(call) \
    for (int error = call; error;) return fprintf(stderr, "%s: error %d\n", #call, error), 1

enum { ITEMS = 1000 };

int main(int count, char **words) {
    void *module, *add;
    float host[ITEMS], *a, *b, *sum;
    unsigned n = ITEMS;
    alarm(60);
    for (int i = 0; i < ITEMS; i++) host[i] = i;
    CHECK(hipModuleLoad(&module, words[1]));
    CHECK(hipModuleGetFunction(&add, module, "vector_add"));
    CHECK(hipMalloc(&a, sizeof host));
    CHECK(hipMalloc(&b, sizeof host));
    CHECK(hipMalloc(&sum, sizeof host));
    CHECK(hipMemcpyHtoD(a, host, sizeof host));
    CHECK(hipMemsetD32(b, __builtin_bit_cast(int, 0.5f), ITEMS));
    CHECK(hipModuleLaunchKernel(add, 4, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&a, &b, &sum, &n}, NULL));
    CHECK(hipMemcpyDtoH(host, sum, sizeof host));
    for (int i = 0; i < ITEMS; i++) printf("%.1f\n", host[i]);
}
