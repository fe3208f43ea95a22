"""The stages of `task.type: tfx`, which run the modules of an existing TFX pipeline.

The stages build on `ModuleStage`, which has the modules' functions run in a process of their own.
`worker`, `importing`, `preprocessing`, `training` and `repair` are the code of that process.
"""
