"""From video files and folders of frames to clips on a device."""
