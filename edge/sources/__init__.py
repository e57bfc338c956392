"""Frame sources: cameras, video files and image files, and the camera health monitor."""
