"""Everything that touches Detectron2. `schedule` alone works without it."""
