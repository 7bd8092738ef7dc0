"""The files with which DeepStream's nvinfer element runs a detector."""
