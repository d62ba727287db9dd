// Runs lists of steps through HIP, each as a stream and then as a captured graph.
// Usage: hip_steps CODE_OBJECT STEPS...
//
// graphs.rs says what the steps mean. Each way runs twice, and the second time is a stretch of the
// simulator's trace. Then it prints the last element of each buffer.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int hipModuleLoad(void **module, const char *path);
int hipModuleGetFunction(void **function, void *module, const char *name);
int hipMalloc(float **memory, size_t bytes);
int hipMemcpyDtoH(void *to, const void *from, size_t bytes);
int hipMemcpyDtoDAsync(void *to, const void *from, size_t bytes, void *stream);
int hipMemsetD32Async(void *to, int value, size_t count, void *stream);
int hipModuleLaunchKernel(void *function, unsigned groups_x, unsigned groups_y, unsigned groups_z, unsigned x,
                          unsigned y, unsigned z, unsigned group_bytes, void *stream, void **arguments, void **extra);
int hipStreamCreateWithFlags(void **stream, unsigned flags);
int hipStreamSynchronize(void *stream);
int hipStreamBeginCapture(void *stream, int mode);
int hipStreamEndCapture(void *stream, void **graph);
int hipGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags);
int hipGraphLaunch(void *executable, void *stream);

#define CHECK(call) \
    for (int error = call; error;) fprintf(stderr, "%s: error %d\n", #call, error), _exit(1)

enum { BUFFERS = 6, ITEMS = 1024, NON_BLOCKING = 1 };

static void *add, *stream;
static float *buffers[BUFFERS];

static void fill(float *to, float value) {
    CHECK(hipMemsetD32Async(to, __builtin_bit_cast(int, value), ITEMS, stream));
}

static void enqueue(const char *steps) {
    unsigned n = ITEMS;
    char step[8];
    for (int used; sscanf(steps, "%7s%n", step, &used) == 1; steps += used) {
        float **to = &buffers[step[0] - 'a'];
        if (step[2] <= '9') {
            fill(*to, step[2] - '0');
        } else if (!step[3]) {
            CHECK(hipMemcpyDtoDAsync(*to, buffers[step[2] - 'a'], sizeof(float[ITEMS]), stream));
        } else {
            void *arguments[] = {&buffers[step[2] - 'a'], &buffers[step[4] - 'a'], to, &n};
            CHECK(hipModuleLaunchKernel(add, ITEMS / 256, 1, 1, 256, 1, 1, 0, stream, arguments, NULL));
        }
    }
}

static void mark(void) {
    char *(*control)(const char *) = dlsym(RTLD_DEFAULT, "kfd_sim_control");
    free(control("\"Mark\""));
}

static void measure(const char *steps, void *graph) {
    for (int i = 0; i < BUFFERS; i++) fill(buffers[i], 1);
    for (int is_marked = 0; is_marked < 2; is_marked++) {
        if (is_marked) mark();
        if (graph) CHECK(hipGraphLaunch(graph, stream));
        if (!graph) enqueue(steps);
        CHECK(hipStreamSynchronize(stream));
    }
    mark();
    for (int i = 0; i < BUFFERS; i++) {
        float last;
        CHECK(hipMemcpyDtoH(&last, buffers[i] + ITEMS - 1, sizeof last));
        printf("%.0f ", last);
    }
    puts("");
}

int main(int count, char **words) {
    void *module, *graph, *executable;
    alarm(120);
    CHECK(hipModuleLoad(&module, words[1]));
    CHECK(hipModuleGetFunction(&add, module, "vector_add"));
    CHECK(hipStreamCreateWithFlags(&stream, NON_BLOCKING));
    for (int i = 0; i < BUFFERS; i++) CHECK(hipMalloc(&buffers[i], sizeof(float[ITEMS])));
    for (int i = 2; i < count; i++) {
        measure(words[i], NULL);
        CHECK(hipStreamBeginCapture(stream, 0));
        enqueue(words[i]);
        CHECK(hipStreamEndCapture(stream, &graph));
        CHECK(hipGraphInstantiateWithFlags(&executable, graph, 0));
        measure(words[i], executable);
    }
}
