"""What warm-ups share: their schedule and their measures of mixing."""
