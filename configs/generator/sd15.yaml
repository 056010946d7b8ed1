model: stable-diffusion-v1-5/stable-diffusion-v1-5
