// Reads a layer's spec and launches its kernels. spec.py and launch.py are its twins, and say what each member means.
// Before this come TRTX_NAME and TRTX_KERNELS, the addresses of the compiled-in kernels, each followed by a comma.

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <vector>

// The namespace keeps these names apart from those of the plugin's own source.
namespace trtx_host {
namespace {

enum Code { kConstant, kInput, kElements, kSum, kProduct, kFloorDivide, kCeilDivide };
constexpr int kFloat = 0, kBlock = 256, kPositions = 1024, kCubinInputs = 16, kCubinOutputs = 4;

using Words = std::vector<int32_t>;
using Size = Words;  // an expression in prefix notation

// The parameter of a kernel that comes as a cubin. It is small, since each launch copies it.
struct CubinCall {
    const char* weights;
    struct Operand {
        void* data;
        int height, width;  // the last two axes
    } inputs[kCubinInputs], outputs[kCubinOutputs];
    void* workspace;
    long long batch;  // the first input's first axis
};

// `Algebra` makes either numbers or TensorRT's dimensions.
template <class Algebra>
auto evaluate(const int32_t*& next, const Algebra& algebra) -> decltype(algebra.constant(0)) {
    const int code = *next++;
    if (code == kConstant) return algebra.constant(*next++);
    if (code == kElements) return algebra.constant(algebra.elements);
    if (code == kInput) {
        const int position = *next++;
        return algebra.input(position / 8, position % 8);
    }
    const auto a = evaluate(next, algebra);
    return algebra.operation(code, a, evaluate(next, algebra));
}

template <class Algebra>
auto evaluate(const Size& size, const Algebra& algebra) {
    const int32_t* next = size.data();
    return evaluate(next, algebra);
}

struct Numbers {
    const Tensor* inputs;
    long long elements;

    long long constant(long long value) const { return value; }
    long long input(int index, int axis) const { return inputs[index].shape[axis]; }
    long long operation(int code, long long a, long long b) const {
        if (code == kSum || code == kProduct) return code == kSum ? a + b : a * b;
        return (code == kCeilDivide ? a + b - 1 : a) / b;
    }
};

struct Launch {
    int kernel;  // -1 for a cubin
    Words cubin;
    Size grid[2];
    int block, shared, weights_offset, min_batch, max_batch, dependent;
};

struct Output {
    int format;
    std::vector<Size> shape;
};

struct Spec {
    Words inputs;
    std::vector<Output> outputs;
    std::vector<Launch> launches;
    Size workspace{kConstant, 0};
    Words weights;

    // Returns false unless the words are exactly one spec, which this library has room for.
    bool decode(const Words& words) {
        size_t position = 0;
        bool valid = true;
        const auto take = [&](long long count) {
            valid = valid && count >= 0 && position + count <= words.size();
            if (!valid) return Words();
            position += count;
            return Words(words.begin() + (position - count), words.begin() + position);
        };
        const auto number = [&] {
            const Words one = take(1);
            return valid ? one[0] : 0;
        };
        const auto data = [&] { return take((number() + 3LL) / 4); };
        inputs = take(number());
        for (int count = number(); count > 0 && valid; --count) {
            outputs.push_back({number()});
            for (int rank = number(); rank > 0 && valid; --rank) outputs.back().shape.push_back(take(number()));
        }
        for (int count = number(); count > 0 && valid; --count)  // braces evaluate from left to right
            launches.push_back({number(), data(), {take(number()), take(number())},
                                number(), number(), number(), number(), number(), number()});
        workspace = take(number());
        weights = data();
        return valid && position == words.size() && !inputs.empty() && !outputs.empty() && outputs.size() <= TRTX_OUTPUTS;
    }

    // A layer with no spec gives one FP32 output, with a thread for each element. host_fields writes its shape.
    void imply(int format, const int32_t* next) {
        inputs = {format};
        outputs = {Output{kFloat}};
        for (int rank = *next++; rank > 0; --rank) {
            int terms = *next++;
            Size size(terms - 1, kSum);
            for (; terms > 0; --terms) {
                const int coefficient = *next++;
                int factors = *next++;
                const bool scaled = coefficient != 1 || factors == 0;
                size.insert(size.end(), size_t(factors + scaled - 1), int32_t(kProduct));
                if (scaled) size.insert(size.end(), {kConstant, coefficient});
                for (; factors > 0; --factors, ++next) {
                    const int position = *next % kPositions, divisor = *next / kPositions + 1;
                    if (divisor > 1) size.insert(size.end(), {kFloorDivide, kInput, position, kConstant, divisor});
                    else size.insert(size.end(), {kInput, position});
                }
            }
            outputs[0].shape.push_back(size);
        }
        launches.push_back({0, {}, {Size{kCeilDivide, kElements, kConstant, kBlock}, Size{kConstant, 1}},
                            kBlock, 0, 0, 0, INT32_MAX, 0});
    }
};

// The driver is found at run time, so that the library compiles and loads on a machine that has none.
template <class Function>
Function driver_function(const char* name) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return reinterpret_cast<Function>(driver ? dlsym(driver, name) : nullptr);
}

// TensorRT reports only that a plugin failed, so the cause is printed. At exit the driver may be gone already.
bool succeeded(const char* call, CUresult result) {
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_DEINITIALIZED)
        std::fprintf(stderr, "%s: %s failed with CUDA error %d\n", TRTX_NAME, call, int(result));
    return result == CUDA_SUCCESS;
}

// Calls the driver, and is true if that worked. cuda.h's macros give a name its version, as in cuMemAlloc_v2.
#define TRTX_QUOTED(name) #name
#define TRTX_DRIVER(name, ...)                                                            \
    [&] {                                                                                 \
        static const auto entry = driver_function<decltype(&name)>(TRTX_QUOTED(name));    \
        return entry && succeeded(#name, entry(__VA_ARGS__));                             \
    }()

// While this lives, the thread may allocate, free and wait even though a graph is being captured.
struct OutsideCapture {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    OutsideCapture() { TRTX_DRIVER(cuThreadExchangeStreamCaptureMode, &mode); }
    ~OutsideCapture() { TRTX_DRIVER(cuThreadExchangeStreamCaptureMode, &mode); }
};

// A layer's kernels and weights on the GPU.
class Launcher {
    struct Loaded {
        CUfunction function;
        bool dependent;
    };

    const Spec& spec;
    bool ready = false;
    CUcontext context = nullptr;
    CUdeviceptr weights = 0;
    std::vector<CUmodule> modules;
    std::vector<Loaded> kernels;  // one for each launch

    bool load_kernel(const Launch& launch) {
        CUfunction function;
        if (launch.kernel < 0) {
            CUmodule module;
            if (!TRTX_DRIVER(cuModuleLoadData, &module, launch.cubin.data())) return false;
            modules.push_back(module);
            if (!TRTX_DRIVER(cuModuleGetFunction, &function, module, "trtx_kernel")) return false;
        } else {
            const std::vector<void (*)(Call)> compiled{TRTX_KERNELS};
            if (size_t(launch.kernel) >= compiled.size()) return false;
            const void* symbol = reinterpret_cast<const void*>(compiled[launch.kernel]);
            if (!succeeded("cudaGetFuncBySymbol", CUresult(cudaGetFuncBySymbol(&function, symbol)))) return false;
        }
        // Other layers may use a compiled-in kernel, so its limit is never lowered.
        const auto limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        int allowed = 0, architecture = 0, version = 0;
        TRTX_DRIVER(cuFuncGetAttribute, &allowed, limit, function);
        if (launch.shared > allowed && !TRTX_DRIVER(cuFuncSetAttribute, function, limit, launch.shared)) return false;
        TRTX_DRIVER(cuFuncGetAttribute, &architecture, CU_FUNC_ATTRIBUTE_BINARY_VERSION, function);
        TRTX_DRIVER(cuDriverGetVersion, &version);
        kernels.push_back({function, launch.dependent && architecture >= 90 && version >= 12030});
        return true;
    }

    // The copy has a stream of its own, since the default one would wait for a stream that is being captured.
    bool upload() {
        const size_t bytes = 4 * spec.weights.size();
        CUstream stream;
        if (!TRTX_DRIVER(cuMemAlloc, &weights, bytes)) return false;
        if (!TRTX_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING)) return false;
        const bool copied = TRTX_DRIVER(cuMemcpyHtoDAsync, weights, spec.weights.data(), bytes, stream) &&
                            TRTX_DRIVER(cuStreamSynchronize, stream);
        TRTX_DRIVER(cuStreamDestroy, stream);
        return copied;
    }

    static bool start(const Launch& launch, const Loaded& kernel, unsigned x, unsigned y, void* call, CUstream stream) {
#if CUDA_VERSION >= 11080
        if (kernel.dependent) {
            CUlaunchAttribute attribute{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
            attribute.value.programmaticStreamSerializationAllowed = 1;
            const CUlaunchConfig config{x, y, 1, unsigned(launch.block), 1, 1, unsigned(launch.shared), stream, &attribute, 1};
            return TRTX_DRIVER(cuLaunchKernelEx, &config, kernel.function, &call, nullptr);
        }
#endif
        return TRTX_DRIVER(cuLaunchKernel, kernel.function, x, y, 1, launch.block, 1, 1, launch.shared, stream, &call, nullptr);
    }

    static CubinCall::Operand operand(const Tensor& tensor) {
        const int rank = tensor.rank;
        return {tensor.data, rank > 1 ? tensor.shape[rank - 2] : 1, rank > 0 ? tensor.shape[rank - 1] : 1};
    }

public:
    Launcher(const Launcher&) = delete;

    // Puts them on the current GPU.
    explicit Launcher(const Spec& spec) : spec(spec) {
        const OutsideCapture outside;
        TRTX_DRIVER(cuCtxGetCurrent, &context);
        if (!context && cudaFree(nullptr) == cudaSuccess) TRTX_DRIVER(cuCtxGetCurrent, &context);  // which sets one
        ready = spec.weights.empty() || upload();
        for (const Launch& launch : spec.launches) ready = ready && load_kernel(launch);
    }

    bool is_ready() const { return ready; }

    ~Launcher() {
        if (!context || (!weights && modules.empty())) return;
        const OutsideCapture outside;
        if (!TRTX_DRIVER(cuCtxPushCurrent, context)) return;
        if (weights) TRTX_DRIVER(cuMemFree, weights);
        for (CUmodule module : modules) TRTX_DRIVER(cuModuleUnload, module);
        TRTX_DRIVER(cuCtxPopCurrent, &context);
    }

    // `call` has all but the weights.
    bool run(Call& call, int inputs, CUstream stream) const {
        CubinCall small{};
        for (int i = 0; i < std::min(inputs, kCubinInputs); ++i) small.inputs[i] = operand(call.inputs[i]);
        for (int i = 0; i < std::min<int>(spec.outputs.size(), kCubinOutputs); ++i) small.outputs[i] = operand(call.outputs[i]);
        const Numbers numbers{call.inputs, call.outputs[0].size()};
        const int batch = call.inputs[0].shape[0];
        small.workspace = call.workspace;
        small.batch = batch;
        for (size_t index = 0; index < kernels.size(); ++index) {
            const Launch& launch = spec.launches[index];
            if (batch < launch.min_batch || batch > launch.max_batch) continue;
            const long long x = evaluate(launch.grid[0], numbers), y = evaluate(launch.grid[1], numbers);
            if (x == 0 || y == 0) continue;
            small.weights = call.weights = reinterpret_cast<const char*>(weights + launch.weights_offset);
            void* parameter = launch.kernel < 0 ? static_cast<void*>(&small) : &call;
            if (!start(launch, kernels[index], x, y, parameter, stream)) return false;
        }
        return true;
    }
};

}  // namespace
}  // namespace trtx_host
