// Lets g++ build CUDA C. Blocks run one after another, and a block's threads are fibres that yield at each barrier.
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <tuple>
#include <vector>

#define __global__
#define __device__
#define __constant__
#define __forceinline__ inline
#define __shared__ static

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline int atomicAdd(int* address, int value) { return (*address += value) - value; }
inline int atomicMin(int* address, int value) { int old = *address; *address = min(old, value); return old; }
inline int atomicMax(int* address, int value) { int old = *address; *address = max(old, value); return old; }
inline int __float_as_int(float value) { int bits; memcpy(&bits, &value, 4); return bits; }
inline float __int_as_float(int bits) { float value; memcpy(&value, &bits, 4); return value; }

namespace emulator {
const int STACK_BYTES = 1 << 16;
struct Fibre { ucontext_t context; bool done; };
static ucontext_t scheduler;
static Fibre* current_fibre;
static std::function<void()> kernel_body;

static void fibre_main() { kernel_body(), current_fibre->done = true; }

// Threads run in descending order, to expose code that depends on low thread indices running first.
static void select_thread(int index) { threadIdx.x = index % blockDim.x, threadIdx.y = index / blockDim.x; }

static bool start_fibre(Fibre& fibre, char* stack) {
    getcontext(&fibre.context);
    fibre.context.uc_stack = {stack, 0, STACK_BYTES}, fibre.context.uc_link = &scheduler, fibre.done = false;
    makecontext(&fibre.context, fibre_main, 0);
    current_fibre = &fibre, swapcontext(&scheduler, &fibre.context), current_fibre = nullptr;
    return fibre.done;
}

static void abort_on_divergence() { fputs("a barrier was not reached by every thread of its block\n", stderr), abort(); }

static void run_block() {
    static std::vector<Fibre> fibres(1024);
    static char* stacks = (char*)malloc(1024 * STACK_BYTES);
    int count = blockDim.x * blockDim.y;
    select_thread(count - 1);
    if (start_fibre(fibres[0], stacks)) {  // no barrier, so the rest need no fibres
        for (int index = 1; index < count; index++) select_thread(count - 1 - index), kernel_body();
        return;
    }
    for (int index = 1; index < count; index++)
        if (select_thread(count - 1 - index), start_fibre(fibres[index], stacks + index * STACK_BYTES)) abort_on_divergence();
    while (!fibres[0].done)
        for (int index = 0; index < count; index++) {
            select_thread(count - 1 - index), current_fibre = &fibres[index];
            swapcontext(&scheduler, &current_fibre->context), current_fibre = nullptr;
            if (fibres[index].done != fibres[0].done) abort_on_divergence();
        }
}

template <class Type> Type unpack_argument(const char* packed, size_t& offset) {
    Type value;
    offset = (offset + alignof(Type) - 1) / alignof(Type) * alignof(Type);
    memcpy(&value, packed + offset, sizeof value), offset += sizeof value;
    return value;
}

template <class... Types> void launch(void (*kernel)(Types...), const unsigned* shape, const char* packed) {
    size_t offset = 0;
    std::tuple<Types...> arguments{unpack_argument<Types>(packed, offset)...};
    if (offset != shape[5]) fputs("a kernel was given the wrong arguments\n", stderr), abort();
    kernel_body = [&] { std::apply(kernel, arguments); };
    gridDim = {shape[0], shape[1], shape[2]}, blockDim = {shape[3], shape[4], 1};
    unsigned count = gridDim.x * gridDim.y * gridDim.z;
    for (unsigned long iteration = 0; iteration < count; iteration++) {
        unsigned block = (iteration * 1000003 + count / 2) % count;  // CUDA does not guarantee a block order
        blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
        run_block();
    }
}
}  // namespace emulator

inline void __syncthreads() {
    if (!emulator::current_fibre) emulator::abort_on_divergence();
    swapcontext(&emulator::current_fibre->context, &emulator::scheduler);
}

#define EXPORT(name) \
    extern "C" void launch_##name(const unsigned* shape, const char* packed) { emulator::launch(name, shape, packed); }
