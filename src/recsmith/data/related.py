"""TRANSITIONAL"""

from recsmith.data.relations import Log as Log
from recsmith.data.relations import Related as Related
