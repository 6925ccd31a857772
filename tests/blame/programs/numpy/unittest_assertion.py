import unittest

import numpy as np


class Ratios(unittest.TestCase):
    def test_finite(self):
        ratios = np.ones(3) / np.arange(3)  # culprit: forward, error
        self.assertTrue(np.isfinite(ratios).all())


Ratios().test_finite()
