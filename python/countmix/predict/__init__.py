"""What a fitted model says of counts: their means, intervals, distribution and new draws."""
