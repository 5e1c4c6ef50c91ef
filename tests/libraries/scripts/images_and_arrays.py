import cv2
import numpy as np
import xarray as xr
from PIL import Image
from skimage import measure


def largest(mask):
    return max(region.area for region in measure.regionprops(measure.label(mask)))


def main():
    frames = np.lib.format.open_memmap("frames.npy", "w+", np.uint8, (3, 32, 32))
    for index, frame in enumerate(frames):
        frame[:] = cv2.circle(np.zeros((32, 32), np.uint8), (16, 16), 4 + index, 255, -1)
    Image.fromarray(frames[-1]).save("last.png")
    masks = xr.DataArray(frames > 0, dims=("time", "y", "x"))
    areas = xr.apply_ufunc(largest, masks, input_core_dims=[["y", "x"]], vectorize=True)
    areas.to_netcdf("areas.nc", engine="scipy")
    return areas


if __name__ == "__main__":
    print(main())
