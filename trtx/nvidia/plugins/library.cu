// Wraps the kernel above as an IPluginV2DynamicExt, the one interface that TensorRT 8.6, 10 and 11 share,
// and registers it when the library is loaded. python_plugin.py is its twin.
// Before this come TRTX_NAME, TRTX_VERSION, `struct Stored` and TRTX_STORED, which lists its members.

#include <NvInferRuntime.h>
#include <dlfcn.h>

#include <cstddef>
#include <cstring>
#include <string>
#include <vector>

#ifdef TRTX_TENSORRT_MAJOR
static_assert(NV_TENSORRT_MAJOR == TRTX_TENSORRT_MAJOR, "these headers belong to another version of TensorRT");
#endif

namespace {
using namespace nvinfer1;

// By definition.py's Format, of which the first is FP32 and the rest are FP16.
constexpr TensorFormat ORDERS[] = {TensorFormat::kLINEAR, TensorFormat::kLINEAR, TensorFormat::kHWC8, TensorFormat::kCHW32};
constexpr int FLOAT = 0;
constexpr int BLOCK = 256, POSITIONS = 1024;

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

class Plugin : public IPluginV2DynamicExt {
    Stored stored;
    std::string space;

public:
    explicit Plugin(const Stored& stored) : stored(stored) {}

    // definition.py says how the output's shape is written.
    DimsExprs getOutputDimensions(int32_t, const DimsExprs* inputs, int32_t, IExprBuilder& builder) noexcept override {
        const int* next = stored.trtx_shape;
        if (*next == 0) return inputs[0];
        DimsExprs shape{*next++};
        for (int axis = 0; axis < shape.nbDims; ++axis) {
            const IDimensionExpr* sum = nullptr;
            for (int terms = *next++; terms > 0; --terms) {
                const IDimensionExpr* product = builder.constant(*next++);
                for (int factors = *next++; factors > 0; --factors, ++next) {
                    const IDimensionExpr* size = inputs[*next % POSITIONS / 8].d[*next % 8];
                    if (const int divisor = *next / POSITIONS + 1; divisor > 1)
                        size = builder.operation(DimensionOperation::kFLOOR_DIV, *size, *builder.constant(divisor));
                    const bool one = product->isConstant() && product->getConstantValue() == 1;
                    product = one ? size : builder.operation(DimensionOperation::kPROD, *product, *size);
                }
                sum = sum ? builder.operation(DimensionOperation::kSUM, *sum, *product) : product;
            }
            shape.d[axis] = sum;
        }
        return shape;
    }

    bool supportsFormatCombination(int32_t position, const PluginTensorDesc* all, int32_t inputs, int32_t) noexcept override {
        const int format = position < inputs ? stored.trtx_format : FLOAT;
        return all[position].type == (format == FLOAT ? DataType::kFLOAT : DataType::kHALF) &&
               all[position].format == ORDERS[format];
    }

    void configurePlugin(const DynamicPluginTensorDesc*, int32_t inputs, const DynamicPluginTensorDesc*, int32_t) noexcept override {
        stored.inputs = inputs;
    }

    int32_t enqueue(const PluginTensorDesc* described, const PluginTensorDesc* output, const void* const* inputs,
                    void* const* outputs, void*, cudaStream_t stream) noexcept override {
        if (stored.inputs > TRTX_INPUTS) return 1;
        Call call{};
        for (int index = 0; index < stored.inputs; ++index) call.inputs[index] = describe(described[index], inputs[index]);
        call.output = describe(*output, outputs[0]);
        call.fields = stored.fields;
        if (call.output.size() == 0) return 0;
        trtx_kernel<<<(call.output.size() + BLOCK - 1) / BLOCK, BLOCK, 0, stream>>>(call);
        return cudaGetLastError() != cudaSuccess;
    }

    DataType getOutputDataType(int32_t, const DataType*, int32_t) const noexcept override { return DataType::kFLOAT; }
    size_t getWorkspaceSize(const PluginTensorDesc*, int32_t, const PluginTensorDesc*, int32_t) const noexcept override { return 0; }
    int32_t getNbOutputs() const noexcept override { return 1; }
    const char* getPluginType() const noexcept override { return TRTX_NAME; }
    const char* getPluginVersion() const noexcept override { return TRTX_VERSION; }
    const char* getPluginNamespace() const noexcept override { return space.c_str(); }
    void setPluginNamespace(const char* name) noexcept override { space = name; }
    size_t getSerializationSize() const noexcept override { return sizeof stored; }
    void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &stored, sizeof stored); }
    IPluginV2DynamicExt* clone() const noexcept override { return new Plugin(*this); }
    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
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
        for (int index = 0; index < given->nbFields; ++index) {
            const PluginField& field = given->fields[index];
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
        return new Plugin(stored);
    }

    IPluginV2* deserializePlugin(const char*, const void* data, size_t size) noexcept override {
        Stored stored;
        if (size != sizeof stored) return nullptr;
        std::memcpy(&stored, data, size);
        return new Plugin(stored);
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
