// An emulation of libcuda on host memory, under the real pycuda. It runs the product's kernels, compiled by g++.
// Like the driver it requires a current context. It runs a stream's work only on synchronisation. It does not model
// timing, caches, warps or races between blocks.
#include <cuda.h>
#include <dlfcn.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

using Work = std::vector<std::function<void()>>;
using Kernel = void(const unsigned* shape, const char* arguments);
struct CUstream_st { Work queued, captured; bool capturing = false, invalidated = false; };
struct CUevent_st { CUstream stream = nullptr; std::chrono::steady_clock::time_point time; };
struct CUgraph_st { Work work; };
struct CUgraphExec_st { Work work; };
struct CUfunc_st { Kernel* kernel; };

static thread_local int context_depth;
static const CUcontext PRIMARY_CONTEXT = (CUcontext)0x1000;
static std::map<std::string, long> counters;
static std::map<void*, size_t> allocations;
static const size_t MEMORY_BYTES = 8ul << 30;

#define RETURN_SUCCESS return CUDA_SUCCESS
#define REQUIRE_CONTEXT if (!context_depth) return CUDA_ERROR_INVALID_CONTEXT

static CUresult enqueue(CUstream stream, std::function<void()> work) {
    REQUIRE_CONTEXT;
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;  // the product must never use the default stream
    (stream->capturing ? stream->captured : stream->queued).push_back(work);
    RETURN_SUCCESS;
}

static CUresult synchronise_stream(CUstream stream) {
    REQUIRE_CONTEXT;
    if (stream->capturing) return stream->invalidated = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    counters["waits"]++;
    for (auto& work : stream->queued) work();
    stream->queued.clear();
    RETURN_SUCCESS;
}

static CUresult allocate_memory(void** address, size_t bytes) {
    REQUIRE_CONTEXT;
    if (!bytes || posix_memalign(address, 256, bytes)) return CUDA_ERROR_INVALID_VALUE;
    memset(*address, 0xCD, bytes);
    counters["allocations"]++, counters["live"]++, allocations[*address] = bytes;
    RETURN_SUCCESS;
}

static CUresult free_memory(void* address) {
    REQUIRE_CONTEXT;
    counters["live"]--, allocations.erase(address), free(address);
    RETURN_SUCCESS;
}

extern "C" {
long emulator_get_counter(const char* name) { return name == std::string("depth") ? context_depth : counters[name]; }

CUresult cuInit(unsigned) { return getenv("EMULATE_NO_DEVICE") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { *version = CUDA_VERSION; RETURN_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { *text = "emulated error"; RETURN_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { *count = 1; RETURN_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int) { *device = 0; RETURN_SUCCESS; }
CUresult cuDeviceGetName(char* name, int size, CUdevice) { strncpy(name, "Emulated GPU", size); RETURN_SUCCESS; }
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) { *major = 8, *minor = 7; RETURN_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { *context = PRIMARY_CONTEXT; RETURN_SUCCESS; }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { RETURN_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext) { context_depth++; RETURN_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* context) { REQUIRE_CONTEXT; context_depth--; if (context) *context = PRIMARY_CONTEXT; RETURN_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { *context = context_depth ? PRIMARY_CONTEXT : nullptr; RETURN_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { REQUIRE_CONTEXT; *device = 0; RETURN_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return allocate_memory((void**)address, bytes); }
CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) { return allocate_memory(address, bytes); }
CUresult cuMemFree(CUdeviceptr address) { return free_memory((void*)address); }
CUresult cuMemFreeHost(void* address) { return free_memory(address); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* device, void* host, unsigned) { REQUIRE_CONTEXT; *device = (CUdeviceptr)host; RETURN_SUCCESS; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) { REQUIRE_CONTEXT; memcpy((void*)to, from, bytes); RETURN_SUCCESS; }
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { REQUIRE_CONTEXT; memcpy(to, (void*)from, bytes); RETURN_SUCCESS; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
    std::string staged((const char*)from, bytes);  // as the driver stages pageable memory before it returns
    return enqueue(stream, [=] { memcpy((void*)to, staged.data(), bytes); });
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return enqueue(stream, [=] { memcpy(to, (void*)from, bytes); });
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return enqueue(stream, [=] { memcpy((void*)to, (void*)from, bytes); });
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return cuMemcpyDtoDAsync(to, from, bytes, stream);
}
CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
    REQUIRE_CONTEXT;
    *free_bytes = *total_bytes = MEMORY_BYTES;
    for (auto& allocation : allocations) *free_bytes -= allocation.second;
    RETURN_SUCCESS;
}

// The nvcc wrapper writes the path of a shared library in place of a cubin.
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void** values) {
    REQUIRE_CONTEXT;
    *module = (CUmodule)dlopen((const char*)image, RTLD_NOW);
    values[1] = values[3] = nullptr;  // the lengths of pycuda's two logs
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleUnload(CUmodule) { REQUIRE_CONTEXT; RETURN_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    auto kernel = (Kernel*)dlsym(module, (std::string("launch_") + name).c_str());
    if (!kernel) return CUDA_ERROR_NOT_FOUND;
    static std::map<Kernel*, CUfunc_st> functions;
    *function = &functions[kernel], (*function)->kernel = kernel;
    RETURN_SUCCESS;
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { REQUIRE_CONTEXT; RETURN_SUCCESS; }
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned, CUstream stream, void**, void** extra) {
    if (!(gx && gy && gz) || gy > 65535 || bx * by * bz > 1024) return CUDA_ERROR_INVALID_VALUE;
    std::string arguments((const char*)extra[1], *(size_t*)extra[3]);
    std::vector<unsigned> shape{gx, gy, gz, bx, by, (unsigned)arguments.size()};
    counters["launches"]++;
    return enqueue(stream, [=] { function->kernel(shape.data(), arguments.data()); });
}
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn call, void* data) { return enqueue(stream, [=] { call(data); }); }

CUresult cuStreamCreate(CUstream* stream, unsigned) { REQUIRE_CONTEXT; *stream = new CUstream_st; counters["live"]++; RETURN_SUCCESS; }
CUresult cuStreamDestroy(CUstream stream) { REQUIRE_CONTEXT; delete stream; counters["live"]--; RETURN_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return synchronise_stream(stream); }
CUresult cuEventCreate(CUevent* event, unsigned) { REQUIRE_CONTEXT; *event = new CUevent_st; counters["live"]++; RETURN_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { REQUIRE_CONTEXT; delete event; counters["live"]--; RETURN_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
    event->stream = stream;
    return enqueue(stream, [=] { event->time = std::chrono::steady_clock::now(); });
}
CUresult cuEventSynchronize(CUevent event) { return synchronise_stream(event->stream); }
CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
    if (!end->stream || !end->stream->queued.empty()) return CUDA_ERROR_NOT_READY;
    *ms = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    RETURN_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) { REQUIRE_CONTEXT; stream->capturing = true; RETURN_SUCCESS; }
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    bool invalidated = stream->invalidated;
    *graph = invalidated ? nullptr : new CUgraph_st{stream->captured};
    stream->captured.clear(), stream->capturing = stream->invalidated = false;
    return invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : (counters["live"]++, CUDA_SUCCESS);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    *executable = new CUgraphExec_st{graph->work}, counters["live"]++;
    RETURN_SUCCESS;
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    counters["graph launches"]++;
    return enqueue(stream, [work = graph->work] { for (auto& operation : work) operation(); });
}
CUresult cuGraphDestroy(CUgraph graph) { delete graph; counters["live"]--; RETURN_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { delete graph; counters["live"]--; RETURN_SUCCESS; }
}
