"""TRANSITIONAL: moved to recsmith.io.stored."""

from recsmith.io.stored import FUSION as FUSION
from recsmith.io.stored import MODEL as MODEL
from recsmith.io.stored import SID_BUNDLE as SID_BUNDLE
from recsmith.io.stored import FolderFormat as FolderFormat
from recsmith.io.stored import write_arrays as write_arrays
