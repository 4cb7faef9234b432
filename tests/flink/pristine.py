"""This process as it was before any job.

PyFlink runs a local job's workers in the client's process, and leaves their variables, directory
and logging behind. A worker may do so after its job, and its test, have ended. So the state to go
back to is taken once, and a child process is handed it and inherits nothing.
"""

import logging
import os

_ROOT = logging.getLogger()
_LEVEL = _ROOT.level
ENVIRONMENT = dict(os.environ)
DIRECTORY = os.getcwd()


def restore():
    for name in os.environ.keys() - ENVIRONMENT.keys() - {"PYTEST_CURRENT_TEST"}:
        del os.environ[name]
    os.environ.update(ENVIRONMENT)
    os.chdir(DIRECTORY)
    _ROOT.setLevel(_LEVEL)
    _ROOT.handlers = [each for each in _ROOT.handlers if "apache_beam" not in type(each).__module__]
