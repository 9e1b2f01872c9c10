"""vLLM's collectives on allfold's operators, which torch.compile takes into the model's graph."""

import torch
import torch.distributed as dist
from vllm.distributed.device_communicators.cpu_communicator import CpuCommunicator


class AllfoldCommunicator(CpuCommunicator):  # type: ignore[misc]
    """Overrides all_reduce and all_gather. Other calls reach allfold through torch.distributed."""

    def __init__(
        self,
        cpu_group: dist.ProcessGroup,
        device: torch.device | None = None,
        device_group: dist.ProcessGroup | None = None,
        unique_name: str = "",
        use_all2all: bool = False,
    ):
        # vLLM sets up its own shared memory for groups whose names begin with "tp" or "pp". A
        # prefix on the name prevents that.
        name = f"allfold {unique_name}" if unique_name.startswith(("tp", "pp")) else unique_name
        super().__init__(cpu_group, device, device_group, name, use_all2all)
        self.unique_name = unique_name
        self.group_name = (device_group or cpu_group).group_name

    def all_reduce(self, input_: torch.Tensor) -> torch.Tensor:
        # In a graph, the form that works in place would cost a copy.
        if torch.compiler.is_compiling():
            summed: torch.Tensor = torch.ops.allfold.all_reduce(input_, "sum", self.group_name)
            return summed
        torch.ops.allfold.all_reduce_(input_, "sum", self.group_name)
        return input_

    def all_gather(self, input_: torch.Tensor, dim: int = -1) -> torch.Tensor:
        dim %= input_.dim()
        blocks: torch.Tensor = torch.ops.allfold.all_gather(
            input_[None], self.world_size, self.group_name
        )
        return blocks.movedim(0, dim).flatten(dim, dim + 1)
