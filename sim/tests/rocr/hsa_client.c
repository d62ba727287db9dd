// An ordinary user of ROCr, built against AMD's headers. Usage: hsa_client STEP ARGUMENT
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)
#define SCOPES(scope) \
    (scope << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE | scope << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)

enum { PACKETS = 1024, ITEMS = 1000 };

static hsa_agent_t cpu, gpu;
static hsa_queue_t *queue;

static void check(hsa_status_t status, const char *call) {
    if (status == HSA_STATUS_SUCCESS || status == HSA_STATUS_INFO_BREAK) return;
    fprintf(stderr, "%s: status %#x\n", call, status);
    _exit(1);
}

static hsa_status_t note_agent(hsa_agent_t agent, void *unused) {
    hsa_device_type_t type;
    CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    *(type == HSA_DEVICE_TYPE_GPU ? &gpu : &cpu) = agent;
    return HSA_STATUS_SUCCESS;
}

// The host's pool for arguments, or the GPU's own memory, depending on whose pools these are.
static hsa_status_t pick_pool(hsa_amd_memory_pool_t pool, void *picked) {
    uint32_t flags = 0;
    CHECK(hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
    if (!(flags & (HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED)))
        return HSA_STATUS_SUCCESS;
    *(hsa_amd_memory_pool_t *)picked = pool;
    return HSA_STATUS_INFO_BREAK;
}

static void *allocate(hsa_agent_t owner, size_t bytes) {
    hsa_amd_memory_pool_t pool;
    void *memory;
    CHECK(hsa_amd_agent_iterate_memory_pools(owner, pick_pool, &pool));
    CHECK(hsa_amd_memory_pool_allocate(pool, bytes, 0, &memory));
    CHECK(hsa_amd_agents_allow_access(1, &gpu, NULL, memory));
    return memory;
}

static void on_queue_error(hsa_status_t status, hsa_queue_t *source, void *unused) {
    printf("queue error%s\n", status == HSA_STATUS_ERROR_EXCEPTION ? ": exception" : "");
    fflush(stdout);
    _exit(0);
}

// Submits `count` copies of a packet under one doorbell, and sleeps until they have completed.
static void submit(hsa_packet_type_t type, hsa_kernel_dispatch_packet_t packet, int count) {
    CHECK(hsa_signal_create(count, 0, NULL, &packet.completion_signal));
    packet.header = HSA_PACKET_TYPE_INVALID;
    uint16_t header = type | 1 << HSA_PACKET_HEADER_BARRIER | SCOPES(HSA_FENCE_SCOPE_SYSTEM);
    uint64_t index = hsa_queue_load_write_index_relaxed(queue), end = index + count;
    for (; index < end; index++) {
        hsa_kernel_dispatch_packet_t *slot = (hsa_kernel_dispatch_packet_t *)queue->base_address + index % PACKETS;
        *slot = packet;
        __atomic_store_n((uint32_t *)slot, header | packet.setup << 16, __ATOMIC_RELEASE);
    }
    hsa_queue_store_write_index_screlease(queue, end);
    hsa_signal_store_screlease(queue->doorbell_signal, end - 1);
    while (hsa_signal_wait_scacquire(packet.completion_signal, HSA_SIGNAL_CONDITION_EQ, 0, -1, HSA_WAIT_STATE_BLOCKED)) {}
}

static hsa_kernel_dispatch_packet_t linear(uint32_t items) {
    return (hsa_kernel_dispatch_packet_t){
        .setup = 1,
        .workgroup_size_x = 256, .workgroup_size_y = 1, .workgroup_size_z = 1,
        .grid_size_x = items, .grid_size_y = 1, .grid_size_z = 1,
    };
}

static void run(const char *path, const char *name, const void *arguments, size_t size) {
    hsa_code_object_reader_t reader;
    hsa_executable_t executable;
    hsa_executable_symbol_t symbol;
    CHECK(hsa_code_object_reader_create_from_file(open(path, O_RDONLY), &reader));
    CHECK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
    CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
    CHECK(hsa_executable_freeze(executable, NULL));
    CHECK(hsa_executable_get_symbol_by_name(executable, name, &gpu, &symbol));

    hsa_kernel_dispatch_packet_t packet = linear(ITEMS);
    CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &packet.kernel_object));
    CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE,
                                         &packet.private_segment_size));
    packet.kernarg_address = memcpy(allocate(cpu, 4096), arguments, size);
    submit(HSA_PACKET_TYPE_KERNEL_DISPATCH, packet, 1);
}

// Prints i + 0.5 for each i. All three arrays are in device memory, by way of ROCr's own kernels.
static void add(const char *path) {
    float host[ITEMS];
    struct { float *a, *b, *sum; uint64_t n; } arguments = {
        allocate(gpu, sizeof host), allocate(gpu, sizeof host), allocate(gpu, sizeof host), ITEMS};
    for (int i = 0; i < ITEMS; i++) host[i] = i;
    CHECK(hsa_memory_copy(arguments.a, host, sizeof host));
    CHECK(hsa_amd_memory_fill(arguments.b, __builtin_bit_cast(uint32_t, 0.5f), ITEMS));
    run(path, "vector_add.kd", &arguments, sizeof arguments);
    CHECK(hsa_memory_copy(host, arguments.sum, sizeof host));
    for (int i = 0; i < ITEMS; i++) printf("%.1f\n", host[i]);
}

static void scratch(const char *path) {
    struct { uint32_t *out; uint64_t n; } arguments = {allocate(cpu, 4 * ITEMS), ITEMS};
    run(path, "scratch.kd", &arguments, sizeof arguments);
    for (int i = 0; i < ITEMS; i++) printf("%u\n", arguments.out[i]);
}

// What the differential test also does through our library: batches of 1, 1 and 3 barriers, then
// a kernel with private memory on a grid that fills the GPU. The kernel is a bare s_endpgm, since
// ROCr's loader would have to run its copy kernel.
static void script(uint32_t private_size) {
    for (int i = 0; i < 3; i++) submit(HSA_PACKET_TYPE_BARRIER_AND, (hsa_kernel_dispatch_packet_t){}, i < 2 ? 1 : 3);

    char name[64];
    CHECK(hsa_agent_get_info(gpu, HSA_AGENT_INFO_NAME, name));
    uint32_t *kernel = allocate(cpu, 4096);
    kernel[1] = private_size, kernel[4] = 256, kernel[13] = 1;
    kernel[256 / 4] = name[3] == '9' || name[4] == '0' ? 0xBF810000 : 0xBFB00000;
    hsa_kernel_dispatch_packet_t packet = linear(1 << 20);
    packet.private_segment_size = private_size;
    packet.kernel_object = (uint64_t)kernel;
    submit(HSA_PACKET_TYPE_KERNEL_DISPATCH, packet, 1);
}

int main(int count, char **words) {
    alarm(60);
    CHECK(hsa_init());
    CHECK(hsa_iterate_agents(note_agent, NULL));
    CHECK(hsa_queue_create(gpu, PACKETS, HSA_QUEUE_TYPE_MULTI, on_queue_error, NULL, UINT32_MAX, UINT32_MAX, &queue));
    if (!strcmp(words[1], "add")) add(words[2]);
    if (!strcmp(words[1], "scratch")) scratch(words[2]);
    if (!strcmp(words[1], "trap")) run(words[2], "trap.kd", "", 0);
    if (!strcmp(words[1], "script")) script(atoi(words[2]));
    CHECK(hsa_queue_destroy(queue));
    CHECK(hsa_shut_down());
}
