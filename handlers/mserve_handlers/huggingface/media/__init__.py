"""Images, audio and video: how they arrive, how they are decoded and what is sent back.

transformers opens a string as a URL or a path, so it is only ever given decoded media.
"""
