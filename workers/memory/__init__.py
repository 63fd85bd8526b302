"""Host memory for transfers. Nothing here needs a driver, so results can outlive one."""
