# tensorrtx's mlp sample, which takes one number and gives one.
config: 1
netdef: older/linear
