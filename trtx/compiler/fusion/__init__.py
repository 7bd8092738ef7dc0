"""A small compiler that turns chains of convolutions into one CUDA kernel each. docs/fusion.md describes it.

graph --stages--> stages --chains--> groups --schedules--> tiles --source--> CUDA --layer--> a plugin layer
`tuning` times kernels on the GPU, `partition` picks the quickest set, and `choosing` keeps it only if the
whole engine gains. `tokens` does the like for the layers of a narrow transformer.
"""
