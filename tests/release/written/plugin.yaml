netdef: 1
plugins: [blend.py]
inputs:
  x: [3, 8, 12]
layers:
  conv: Conv(x, c=3, k=3)
  y: Blend(conv, x, step=3, shares=[0.25, -0.5], rectify=true)
outputs: [y]
