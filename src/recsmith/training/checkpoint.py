# TRANSITIONAL
from recsmith.training.state import checkpoint_path as checkpoint_path
