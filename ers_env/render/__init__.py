"""Rendering of one game as a scene, text or an image. pygame is imported only for drawing."""
