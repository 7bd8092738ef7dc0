// Runs a detector built with `--layout end2end`, and prints x1 y1 x2 y2 score class for each object.
#include "support.hpp"
using namespace nvinfer1;

int main(int count, char** words) {
    require(count >= 5, "usage: detect ENGINE PICTURE.ppm CONF IOU [PLUGIN.so]...");
    const Frame frame = read_ppm(words[2]);
    const float conf = fraction(words[3]), iou = fraction(words[4]);
    const std::vector<char> plan = read_file(words[1]);
    for (int index = 5; index < count; ++index)  // a plugin library registers itself as it loads
        if (!dlopen(words[index], RTLD_NOW)) require(false, dlerror());
    check(cudaSetDevice(0));  // with no driver, TensorRT 8.6 would crash
    const std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
    const std::unique_ptr<ICudaEngine> engine(runtime ? runtime->deserializeCudaEngine(plan.data(), plan.size()) : nullptr);
    const std::unique_ptr<IExecutionContext> context(engine ? engine->createExecutionContext() : nullptr);
    require(bool(context), words[1], " does not load; name its plugin libraries, or rebuild it on this machine");

    struct Tensor { void *host, *device; size_t bytes; };  // pinned memory, and its twin on the GPU
    std::map<std::string, Tensor> tensors;
    for (int index = 0; index < engine->getNbIOTensors(); ++index) tensors[engine->getIOTensorName(index)] = {};
    require(tensors.count("iou") && !tensors.count("angles"), "build a detector of upright boxes with --layout end2end");
    const Dims min = engine->getProfileShape("frames", 0, OptProfileSelector::kMIN);
    const Dims max = engine->getProfileShape("frames", 0, OptProfileSelector::kMAX);
    require(min.d[1] <= frame.height && frame.height <= max.d[1] && min.d[2] <= frame.width && frame.width <= max.d[2],
            "the frame is ", frame.height, 'x', frame.width, " (height x width), and the engine takes from ", min.d[1], 'x',
            min.d[2], " to ", max.d[1], 'x', max.d[2], "; resize it, or rebuild the engine with other --frames");
    for (const char* name : {"frames", "conf", "iou", "agnostic", "class_filter"}) {
        Dims shape = engine->getTensorShape(name);
        shape.d[0] = 1;
        if (shape.nbDims == 4) shape.d[1] = frame.height, shape.d[2] = frame.width;
        require(context->setInputShape(name, shape), "the engine does not take one frame; rebuild it with --batch 1");
    }
    for (auto& [name, tensor] : tensors) {
        const Dims shape = context->getTensorShape(name.c_str());
        tensor.bytes = name == "frames" ? 1 : 4;
        for (int axis = 0; axis < shape.nbDims; ++axis) tensor.bytes *= shape.d[axis];
        check(cudaMallocHost(&tensor.host, tensor.bytes));
        check(cudaMalloc(&tensor.device, tensor.bytes));
        context->setTensorAddress(name.c_str(), tensor.device);
    }
    auto floats = [&](const char* name) { return static_cast<float*>(tensors.at(name).host); };
    auto ints = [&](const char* name) { return static_cast<int*>(tensors.at(name).host); };
    *floats("conf") = conf, *floats("iou") = iou, *ints("agnostic") = 0;
    std::fill_n(ints("class_filter"), tensors["class_filter"].bytes / 4, 1);

    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    auto upload = [&](Tensor x) { check(cudaMemcpyAsync(x.device, x.host, x.bytes, cudaMemcpyHostToDevice, stream)); };
    auto download = [&](Tensor x) { check(cudaMemcpyAsync(x.host, x.device, x.bytes, cudaMemcpyDeviceToHost, stream)); };
    for (const auto& [name, tensor] : tensors) upload(tensor);
    require(context->enqueueV3(stream), "TensorRT could not run the engine");  // it must run once before a capture
    check(cudaStreamSynchronize(stream));
    cudaGraph_t captured;
    cudaGraphExec_t graph;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    upload(tensors["frames"]);
    require(context->enqueueV3(stream), "TensorRT could not capture the engine");
    for (const char* name : {"count", "boxes", "scores", "classes"}) download(tensors.at(name));
    check(cudaStreamEndCapture(stream, &captured));
    check(cudaGraphInstantiateWithFlags(&graph, captured, 0));

    // For each frame of this size: write it to the pinned memory, launch the graph, wait, and read the objects.
    std::copy(frame.pixels.begin(), frame.pixels.end(), static_cast<char*>(tensors["frames"].host));
    run([&] { check(cudaGraphLaunch(graph, stream)), check(cudaStreamSynchronize(stream)); });
    for (int object = 0; object < *ints("count"); ++object) {
        std::copy_n(floats("boxes") + 4 * object, 4, std::ostream_iterator<float>(std::cout, " "));
        std::cout << floats("scores")[object] << ' ' << ints("classes")[object] << '\n';
    }
}
