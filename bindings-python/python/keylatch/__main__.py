import sys

from ._commands import keylatch

sys.exit(keylatch())
