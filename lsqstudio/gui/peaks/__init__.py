"""The peak table, the controls of a sum of peaks, and the handles on the plot."""
