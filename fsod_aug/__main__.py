"""`python -m fsod_aug`, which is also how torchrun starts it."""

from fsod_aug.cli import main

main()
