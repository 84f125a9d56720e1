"""What each command says of its result. A file serves a folder of stages, and a function a command."""
