"""The documented import path of ``save_search_picture``."""
