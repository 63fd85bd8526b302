"""`CustomKernel`, which runs OpenCL C that was written without this library in mind."""
