"""The defaults that the command line shows in its help, which must not import NumPy."""

DEFAULT_DETECTOR = "PekingU/rtdetr_v2_r18vd"
DEFAULT_MIN_SCORE = 0.5
