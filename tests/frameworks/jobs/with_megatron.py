"""Starts megatron_gpt.py.

The ranks that write a checkpoint start a helper process, which imports this file. If that imported
Megatron too, they would keep the others waiting so long that `run` would rightly say so.
"""

if __name__ == "__main__":
    import torch

    # megatron-core 0.16 reads this name on import and never calls it. PyTorch has dropped it.
    torch.jit.script = None

    import megatron_gpt

    megatron_gpt.main()
