"""`python -m benchmarks`: the headline figures, and the README's plot."""

from benchmarks import tracking
from benchmarks.peers import accuracy, crowds, plot, speed

speed.report_speed()
crowds.report_crowds()
accuracy.report_accuracy()
plot.write_plot()
tracking.report_identities()
