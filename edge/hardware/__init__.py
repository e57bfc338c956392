"""A board's header pins: gpiozero devices over the kernel's GPIO and PWM interfaces."""
