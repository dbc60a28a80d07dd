# The releases that stand in for missing system packages: an address and its SHA-256.
set(ferrule_release_cli11 https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
    46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
set(ferrule_release_fmt https://github.com/fmtlib/fmt/archive/12.2.0.tar.gz
    8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0)
set(ferrule_release_googletest https://github.com/google/googletest/archive/refs/tags/v1.18.0.tar.gz
    6e3191c1455468b3fc35a417fb565c1c5071aee1b7e7f85e30cf48a98d37d8b5)
set(ferrule_release_highway https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
    e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
set(ferrule_release_jpeg https://github.com/libjpeg-turbo/libjpeg-turbo/releases/download/3.1.2/libjpeg-turbo-3.1.2.tar.gz
    8f0012234b464ce50890c490f18194f913a7b1f4e6a03d6644179fa0f867d0cf)
set(ferrule_release_json https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
    4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
set(ferrule_release_protozero https://github.com/mapbox/protozero/archive/v1.7.1.tar.gz
    27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)
# The last release that does not need Abseil.
set(ferrule_release_re2 https://github.com/google/re2/archive/refs/tags/2023-03-01.tar.gz
    7a9a4824958586980926a300b4717202485c4b4115ac031822e29aa4ef207e48)
set(ferrule_release_spng https://github.com/randy408/libspng/archive/refs/tags/v0.7.4.tar.gz
    47ec02be6c0a6323044600a9221b049f63e1953faf816903e7383d4dc4234487)
set(ferrule_release_stb https://raw.githubusercontent.com/nothings/stb/31c1ad37456438565541f4919958214b6e762fb4/stb_image.h
    594c2fe35d49488b4382dbfaec8f98366defca819d916ac95becf3e75f4200b3)
set(ferrule_release_uchardet https://www.freedesktop.org/software/uchardet/releases/uchardet-0.0.8.tar.xz
    e97a60cfc00a1c147a674b097bb1422abd9fa78a2d9ce3f3fdcc2e78a34ac5f0)
set(ferrule_release_utf8proc https://github.com/JuliaStrings/utf8proc/archive/v2.11.3.tar.gz
    abfed50b6d4da51345713661370290f4f4747263ee73dc90356299dfc7990c78)
set(ferrule_release_xxhash https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz
    aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
set(ferrule_release_zlib https://gnupg.org/ftp/gcrypt/zlib/zlib-1.3.2.tar.gz
    bb329a0a2cd0274d05519d61c667c062e06990d72e125ee2dfa8de64f0119d16)
set(ferrule_release_minizip ${ferrule_release_zlib})
