# One linear unit, y = weight * x + bias, under the weight names of tensorrtx's mlp.
netdef: 1
inputs:
  data: [1]
layers:
  linear as out: Linear(data, c=1)
outputs: [out]
