"""TRANSITIONAL: moved to recsmith.io.stored."""

from recsmith.io.stored import FORMAT_VERSIONS as FORMAT_VERSIONS
from recsmith.io.stored import check_stored as check_stored
from recsmith.io.stored import read_manifest_as as read_manifest_as
from recsmith.io.stored import reading_stored as reading_stored
from recsmith.io.stored import with_format as with_format
from recsmith.io.stored import write_manifest as write_manifest
