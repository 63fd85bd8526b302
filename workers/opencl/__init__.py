"""The backend that calls the driver: queues, launches, device memory and pinning."""
