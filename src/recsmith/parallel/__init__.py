"""Work that is shared out: the partitions of a job, their executor, and the process group of `torchrun`."""
