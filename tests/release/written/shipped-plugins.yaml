netdef: 1
plugins: [customScalar, customLeakyReLU, Equal]
inputs:
  x: [3, 8, 12]
layers:
  conv: Conv(x, c=2)
  scaled: customScalar(scalar=-0.5, scale=2)
  leaky: customLeakyReLU(alpha=0.1)
  same: Equal(scaled, leaky)
outputs: [leaky, same]
