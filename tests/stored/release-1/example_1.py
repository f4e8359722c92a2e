import numpy as np

import blendcheck

source = np.array([[100, 0, 255, 128]], np.uint8)
destination = np.array([[200, 0, 255, 0]], np.uint8)

result = blendcheck.blend(source, destination, "src_alpha, one_minus_src_alpha, one, one")
print(result.tolist())  # [[150, 0, 255, 128]]

low, ideal, high = blendcheck.allowed_range(source, destination)
print(low[0, 0], ideal[0, 0].round(1), high[0, 0])  # 149.0 149.8 151.0

floats = blendcheck.blend((2.0, 0.5, 0, 1), (1.0, 1, 1, 1), ["GL_ONE", "GL_ONE"], "subtract", format="rgba16f")
print(floats.tolist())  # [1.0, -0.5, -1.0, 0.0]
