// What detect.cpp needs besides the engine: errors, arguments, a PPM file and a clock.
#pragma once

#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <memory>
#include <string>
#include <vector>

inline struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char* message) noexcept override {
        if (severity <= Severity::kERROR) std::cerr << "TensorRT says: " << message << '\n';
    }
} logger;

template <class... Words>
void require(bool holds, const Words&... otherwise) {
    if (holds) return;
    (std::cerr << ... << otherwise) << '\n';
    std::exit(2);
}

inline void check(cudaError_t status) { require(status == cudaSuccess, "CUDA says: ", cudaGetErrorString(status)); }

inline float fraction(const char* word) {
    char* end;
    const float value = std::strtof(word, &end);
    require(end > word && !*end && value >= 0 && value <= 1, "CONF and IOU are from 0 to 1, not ", word);
    return value;
}

inline std::vector<char> read_file(const char* path) try {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::ios::failure(path);
    return {std::istreambuf_iterator<char>(file), {}};
} catch (const std::ios::failure&) {  // which reading a folder throws too
    require(false, path, " cannot be read");
    return {};
}

struct Frame {
    int width, height;
    std::vector<char> pixels;  // rows of blue, green, red
};

inline Frame read_ppm(const char* path) {
    std::ifstream file(path, std::ios::binary);
    require(file.is_open(), path, " cannot be read");
    auto number = [&](int value = 0) {
        for (std::string comment; (file >> std::ws).peek() == '#';) std::getline(file, comment);
        return file >> value ? value : 0;
    };
    const bool binary = file.get() == 'P' && file.get() == '6';
    Frame frame{number(), number(), {}};
    const auto [shorter, longer] = std::minmax(frame.width, frame.height);
    require(binary && number() == 255 && shorter >= 1 && longer <= 16384, path,
            " is not an 8-bit binary PPM of at most 16384 pixels a side");
    frame.pixels.resize(size_t(frame.width) * frame.height * 3);
    require(bool(file.ignore().read(frame.pixels.data(), frame.pixels.size())), path, " is cut short");
    for (size_t red = 0; red < frame.pixels.size(); red += 3) std::swap(frame.pixels[red], frame.pixels[red + 2]);
    return frame;
}

// Does the work once. With RUNS in the environment, does it that often and prints the median time.
template <class Work>
void run(Work work) {
    const char* runs = std::getenv("RUNS");
    std::vector<double> times(runs ? std::clamp(std::atoi(runs), 1, 1000000) : 1);
    for (double& time : times) {
        const auto start = std::chrono::steady_clock::now();
        work();
        time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(times.begin(), times.end());
    if (runs) std::cerr << "median ms: " << times[times.size() / 2] << '\n';
}
