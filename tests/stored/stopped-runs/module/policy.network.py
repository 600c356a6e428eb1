from torch import nn


class Net(nn.Module):
    memory_size = 3

    def __init__(self, spec):
        super().__init__()
        self.cell = nn.GRUCell(spec.size, self.memory_size)

    def forward(self, observations, memory):
        memory = self.cell(observations, memory)
        return memory, memory
