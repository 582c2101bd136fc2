"""The `fmlp` command with small limits, so that a short run has many parts, blocks and commits, and uses GPUs."""

import sys

SMALL_BATCH_FMLP_COMMAND = [sys.executable, __file__]

if __name__ == "__main__":
    from fmlp_jobs.cli import main
    from fmlp_jobs.commands.extract import blocks, gpu_policy
    from fmlp_jobs.tables import features, writer

    features.ROWS_PER_PART = 64
    blocks.MAX_BLOCK_ROWS = 8
    writer.FIRST_COMMIT_DELAY_SECONDS = writer.COMMIT_INTERVAL_SECONDS = 0.2
    gpu_policy.CUDA_STARTUP_SECONDS = gpu_policy.MIN_IMAGES_FOR_GPU_NODE = 0
    main()
