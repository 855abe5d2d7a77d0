"""Stands in for Modal: `python -m modal APP.py MODEL` runs the functions in this process.

Each gets its image's variables, with the volume's mount point replaced by $VOLUME.
"""

import os
import runpy
import sys
from types import SimpleNamespace


class Image:
    def __init__(self, variables):
        self.variables = variables

    @staticmethod
    def debian_slim(python_version):
        return Image({})

    def env(self, variables):
        return Image(self.variables | variables)

    def add_local_file(self, local_path, remote_path, copy):
        return self

    def pip_install(self, package):
        return self


class App:
    def __init__(self, name):
        self.name = name

    def function(self, image, volumes, gpu=None, **resources):
        def decorate(function):
            def remote(*args):
                print("started", gpu or "CPU", flush=True)
                for name, value in image.variables.items():
                    os.environ[name] = (
                        os.environ["VOLUME"] if value in volumes else value
                    )
                function(*args)

            return SimpleNamespace(remote=remote)

        return decorate

    def local_entrypoint(self):
        return lambda function: function


class Volume:
    @staticmethod
    def from_name(name, create_if_missing):
        return Volume()

    def commit(self):
        print("committed", flush=True)


class Secret:
    @staticmethod
    def from_name(name):
        return Secret()


if __name__ == "__main__":
    runpy.run_path(sys.argv[1])["main"](sys.argv[2])
