"""Extraction: from image files to the `features/` table, on Ray Data. Start at `command.py`.

list ─ minus rows done ─ fetch + decode ─ U-Net ─ FuzzEdge + measures ─ writer ─ features/
inputs.py   plan.py      └─────── stages.py, on pipeline.py ───────┘    tables/writer.py
"""
