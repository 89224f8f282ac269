"""The probe: the part of bisect that runs inside the environment under test, to start trials and record what they do.

It keeps to Python 3.6 syntax, and imports nothing from the rest of bisect. `supervisor` runs the trials of one session
(a running sandbox) for bisect's main process, and `keeper` runs the command of `bisect shell`.

`hook`, `attest`, `records`, `opened` and `pytest_plugin` load into the processes of the user's scenario. So at start
they import only modules that a bare interpreter has already loaded, which rules out even `typing`.
"""
