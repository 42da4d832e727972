"""What can be known of the sources without importing torch."""

BUILT_IN = ("digits", "mnist", "fashion_mnist", "cifar10", "cifar100")  # their contents never change
