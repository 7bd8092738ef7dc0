netdef: 1
extends: vgg
params: {classes: 4, size: 32, counts: [2, 1, 0, 0, 0], bn: true}
layers:
  classifier.0: relu(Linear(flatten(), c=4))
  classifier.3: relu(Linear(c=8))
