// Wraps the kernels above as an IPluginV2DynamicExt, the one interface that TensorRT 8.6, 10 and 11 share,
// and registers it when the library is loaded. python_plugin.py is its twin.
// Before this come spec.cu, TRTX_NAME, TRTX_VERSION, `struct Stored` and TRTX_STORED, which lists its members.

#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#ifdef TRTX_TENSORRT_MAJOR
static_assert(NV_TENSORRT_MAJOR == TRTX_TENSORRT_MAJOR, "these headers belong to another version of TensorRT");
#endif

namespace trtx_host {
namespace {
using namespace nvinfer1;

// By definition.py's Format.
constexpr struct {
    DataType type;
    TensorFormat layout;
} kFormats[] = {
    {DataType::kFLOAT, TensorFormat::kLINEAR}, {DataType::kHALF, TensorFormat::kLINEAR},
    {DataType::kHALF, TensorFormat::kHWC8},    {DataType::kHALF, TensorFormat::kCHW32},
    {DataType::kINT32, TensorFormat::kLINEAR}, {DataType::kUINT8, TensorFormat::kLINEAR},
};

struct Dimensions {
    const DimsExprs* inputs;
    IExprBuilder& builder;
    int elements = 0;  // no output's shape may use them

    const IDimensionExpr* constant(int value) const { return builder.constant(value); }
    const IDimensionExpr* input(int index, int axis) const { return inputs[index].d[axis]; }
    const IDimensionExpr* operation(int code, const IDimensionExpr* a, const IDimensionExpr* b) const {
        using Operation = DimensionOperation;
        const Operation operations[] = {Operation::kSUM, Operation::kPROD, Operation::kFLOOR_DIV, Operation::kCEIL_DIV};
        return builder.operation(operations[code - kSum], *a, *b);
    }
};

Tensor describe(const PluginTensorDesc& description, const void* data) {
    Tensor tensor{const_cast<void*>(data), description.dims.nbDims, description.type == DataType::kHALF};
    long long stride = 1;
    for (int axis = tensor.rank - 1; axis >= 0; --axis) {
        tensor.shape[axis] = description.dims.d[axis];
        tensor.stride[axis] = stride;
        stride *= tensor.shape[axis];
    }
    if (description.format == TensorFormat::kHWC8) {
        tensor.stride[1] = 1;
        tensor.stride[3] = (tensor.shape[1] + 7) / 8 * 8;
        tensor.stride[2] = tensor.stride[3] * tensor.shape[3];
        tensor.stride[0] = tensor.stride[2] * tensor.shape[2];
    } else if (description.format == TensorFormat::kCHW32) {
        tensor.block = 5;
        for (int axis = 1; axis < 4; ++axis) tensor.stride[axis] *= 32;
        tensor.stride[0] = tensor.stride[1] * ((tensor.shape[1] + 31) / 32);
    }
    return tensor;
}

// What a plugin shares with its clones, so that an engine holds its weights once.
struct Shared {
    Words encoded;
    Spec spec;
    std::mutex lock;
    std::weak_ptr<Launcher> launcher;  // the plugin that a build starts from may never be freed, so it owns none
};

// A plan holds `stored` and then the layer's spec, if it has one.
class Plugin : public IPluginV2DynamicExt {
    Stored stored;
    std::shared_ptr<Shared> shared = std::make_shared<Shared>();
    std::shared_ptr<Launcher> launcher;
    std::string space;

    const Spec& spec() const { return shared->spec; }

    // TensorRT does not initialize every clone, so enqueue calls this too.
    bool load() {
        const std::lock_guard<std::mutex> guard(shared->lock);
        if (!launcher) launcher = shared->launcher.lock();
        if (!launcher) shared->launcher = launcher = std::make_shared<Launcher>(spec());
        return launcher->is_ready();
    }

    Call call_for(const PluginTensorDesc* inputs, const void* const* sources, int count, const PluginTensorDesc* outputs,
                  void* const* targets) const {
        Call call{};
        for (int i = 0; i < std::min(count, TRTX_INPUTS); ++i) call.inputs[i] = describe(inputs[i], sources ? sources[i] : nullptr);
        for (int i = 0; i < getNbOutputs(); ++i) call.outputs[i] = describe(outputs[i], targets ? targets[i] : nullptr);
        call.fields = stored.fields;
        return call;
    }

public:
    // Returns null if the spec is not one.
    static Plugin* create(const Stored& stored, const void* spec, size_t bytes) {
        if (bytes % 4) return nullptr;
        auto plugin = std::make_unique<Plugin>();
        plugin->stored = stored;
        Shared& shared = *plugin->shared;
        if (bytes == 0) {
            shared.spec.imply(stored.trtx_format, stored.trtx_shape);
            return plugin.release();
        }
        shared.encoded.resize(bytes / 4);
        std::memcpy(shared.encoded.data(), spec, bytes);
        return shared.spec.decode(shared.encoded) ? plugin.release() : nullptr;
    }

    DimsExprs getOutputDimensions(int32_t index, const DimsExprs* inputs, int32_t, IExprBuilder& builder) noexcept override {
        const std::vector<Size>& sizes = spec().outputs[index].shape;
        if (sizes.empty()) return inputs[0];
        DimsExprs shape{int32_t(sizes.size())};
        for (int axis = 0; axis < shape.nbDims; ++axis) shape.d[axis] = evaluate(sizes[axis], Dimensions{inputs, builder});
        return shape;
    }

    bool supportsFormatCombination(int32_t position, const PluginTensorDesc* all, int32_t inputs, int32_t) noexcept override {
        const int format = position >= inputs ? spec().outputs[position - inputs].format
                                              : spec().inputs[std::min<size_t>(position, spec().inputs.size() - 1)];
        return all[position].type == kFormats[format].type && all[position].format == kFormats[format].layout;
    }

    void configurePlugin(const DynamicPluginTensorDesc*, int32_t inputs, const DynamicPluginTensorDesc*, int32_t) noexcept override {
        stored.inputs = inputs;
    }

    size_t getWorkspaceSize(const PluginTensorDesc* inputs, int32_t count, const PluginTensorDesc* outputs, int32_t) const noexcept override {
        const Call call = call_for(inputs, nullptr, count, outputs, nullptr);
        return evaluate(spec().workspace, Numbers{call.inputs, call.outputs[0].size()});
    }

    int32_t enqueue(const PluginTensorDesc* inputs, const PluginTensorDesc* outputs, const void* const* sources,
                    void* const* targets, void* workspace, cudaStream_t stream) noexcept override {
        if (stored.inputs > TRTX_INPUTS || !load()) return 1;
        Call call = call_for(inputs, sources, stored.inputs, outputs, targets);
        call.workspace = workspace;
        return !launcher->run(call, stored.inputs, stream);
    }

    void serialize(void* buffer) const noexcept override {
        std::memcpy(buffer, &stored, sizeof stored);
        const Words& words = shared->encoded;
        if (!words.empty()) std::memcpy(static_cast<char*>(buffer) + sizeof stored, words.data(), 4 * words.size());
    }

    DataType getOutputDataType(int32_t index, const DataType*, int32_t) const noexcept override {
        return kFormats[spec().outputs[index].format].type;
    }

    int32_t getNbOutputs() const noexcept override { return spec().outputs.size(); }
    const char* getPluginType() const noexcept override { return TRTX_NAME; }
    const char* getPluginVersion() const noexcept override { return TRTX_VERSION; }
    const char* getPluginNamespace() const noexcept override { return space.c_str(); }
    void setPluginNamespace(const char* name) noexcept override { space = name; }
    size_t getSerializationSize() const noexcept override { return sizeof stored + 4 * shared->encoded.size(); }
    IPluginV2DynamicExt* clone() const noexcept override { return new Plugin(*this); }
    int32_t initialize() noexcept override { return !load(); }
    void terminate() noexcept override {}  // the last clone to go frees the GPU's memory
    void destroy() noexcept override { delete this; }
};

// An ONNX attribute written as 2 rather than 2.0 comes as a whole number, and later parsers give 64 bits.
bool convert_whole(const PluginField& field, PluginFieldType wanted, void* member) {
    bool wide = false;
#if NV_TENSORRT_MAJOR >= 10
    wide = field.type == PluginFieldType::kINT64;
#endif
    if (!wide && field.type != PluginFieldType::kINT32) return false;
    for (int index = 0; index < field.length; ++index) {
        const int64_t value = wide ? static_cast<const int64_t*>(field.data)[index] : static_cast<const int32_t*>(field.data)[index];
        if (wanted == PluginFieldType::kFLOAT32) static_cast<float*>(member)[index] = value;
        else static_cast<int32_t*>(member)[index] = value;
    }
    return true;
}

class Creator : public IPluginCreator {
    std::vector<PluginField> fields;
    std::vector<size_t> offsets;
    PluginFieldCollection collection;
    std::string version, space;

public:
    explicit Creator(const char* version) : version(version) {
#define MEMBER(name, member, type, count)                         \
    fields.emplace_back(name, nullptr, PluginFieldType::type, count); \
    offsets.push_back(offsetof(Stored, member));
        TRTX_STORED(MEMBER)
        collection = {int32_t(fields.size()), fields.data()};
    }

    IPluginV2* createPlugin(const char*, const PluginFieldCollection* given) noexcept override {
        Stored stored{};
        PluginField spec;  // it is not listed, since the ONNX parser warns of each listed field that a node lacks
        for (int index = 0; index < given->nbFields; ++index) {
            const PluginField& field = given->fields[index];
            if (!std::strcmp(field.name, "trtx_spec")) spec = field;
            size_t known = 0;
            while (known < fields.size() && std::strcmp(fields[known].name, field.name)) ++known;
            if (known == fields.size() || field.data == nullptr) continue;
            if (field.length > fields[known].length) return nullptr;
            void* member = reinterpret_cast<char*>(&stored) + offsets[known];
            if (field.type == fields[known].type)
                std::memcpy(member, field.data, 4 * field.length);
            else if (!convert_whole(field, fields[known].type, member))
                return nullptr;
        }
        if (spec.length && spec.type != PluginFieldType::kINT32) return nullptr;
        return Plugin::create(stored, spec.data, size_t(4) * spec.length);
    }

    IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
        Stored stored;
        if (size < sizeof stored) return nullptr;
        std::memcpy(&stored, data, sizeof stored);
        return Plugin::create(stored, static_cast<const char*>(data) + sizeof stored, size - sizeof stored);
    }

    const char* getPluginName() const noexcept override { return TRTX_NAME; }
    const char* getPluginVersion() const noexcept override { return version.c_str(); }
    const PluginFieldCollection* getFieldNames() noexcept override { return &collection; }
    const char* getPluginNamespace() const noexcept override { return space.c_str(); }
    void setPluginNamespace(const char* name) noexcept override { space = name; }
};

// TensorRT is found by its soname at load time, because pip keeps it where no linker looks.
IPluginRegistry* const registry = [] {
    const std::string soname = "libnvinfer.so." + std::to_string(NV_TENSORRT_MAJOR);
    void* tensorrt = dlopen(soname.c_str(), RTLD_LAZY);
    auto find = tensorrt ? reinterpret_cast<IPluginRegistry* (*)()>(dlsym(tensorrt, "getPluginRegistry")) : nullptr;
    return find ? find() : nullptr;
}();
const bool registered = registry && registry->registerCreator(*new Creator(TRTX_VERSION), "");

}  // namespace

// Lets the ONNX parser find the plugin under a second version, until it is called with null.
// The plugins that it makes keep their own version, which is what an engine stores.
extern "C" __attribute__((visibility("default"))) int trtx_alias(const char* version) {
    static Creator* alias = nullptr;
    if (!version) return registry->deregisterCreator(*alias);
    auto* offered = new Creator(version);
    if (!registry->registerCreator(*offered, "")) return false;  // an earlier alias must stay removable
    alias = offered;
    return true;
}

}  // namespace trtx_host
